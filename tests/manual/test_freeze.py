"""What scripts/freeze_manual.py keeps of a release's manual."""

from scripts.freeze_manual import new_files

STEPS = "```text\n# chat.txt\nUser: Hello\n```\n```sh\ninstar-proto doctor\n```\n"


def test_a_guide_keeps_all_its_steps_and_another_page_only_its_programs(tmp_path):
    (tmp_path / "docs/guides").mkdir(parents=True)
    (tmp_path / "README.md").write_text("No code.\n")
    (tmp_path / "docs/guides/job.md").write_text(f"# A job\n\n{STEPS}")
    program = "```python\nprint('in no release')\n```\n"
    (tmp_path / "docs/feature.md").write_text(f"# A feature\n\n```text\nOutput\n```\n{program}")
    assert new_files(tmp_path) == {"docs/guides/job.md": STEPS, "docs/feature.md": program}
