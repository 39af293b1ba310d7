"""What an operator reads back: a turn, a conversation and the last week."""
