"""A turn, step by step: `receiving`, `briefing`, `drafts`, `review` and, around them, `reply`."""
