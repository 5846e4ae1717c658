"""Where the manual's examples are frozen. Run as `write_pipeline.py` is run, it writes them."""

from pathlib import Path

from tests.manual import ROOT, python_blocks

EXAMPLES = Path(__file__).with_name("stored_examples")

if __name__ == "__main__":
    EXAMPLES.mkdir(exist_ok=True)
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        if page.parent.name != "internals" and (blocks := python_blocks(page)):  # Those may change.
            (EXAMPLES / page.name).write_text(
                "\n".join(f"```python\n{each}```\n" for each in blocks), "utf-8"
            )
