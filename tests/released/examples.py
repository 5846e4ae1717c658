"""Where the manual's examples are frozen. Run as `write_pipeline.py` is run, it writes them."""

from pathlib import Path

from tests.manual import ROOT, python_blocks

EXAMPLES = Path(__file__).with_name("stored_examples")
# Neither the compiler's internals nor `backend="triton"` is promised.
LEFT_OUT = ["architecture.md", "devices.md"]

if __name__ == "__main__":
    EXAMPLES.mkdir(exist_ok=True)
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        if page.name not in LEFT_OUT and (blocks := python_blocks(page)):
            (EXAMPLES / page.name).write_text(
                "\n".join(f"```python\n{each}```\n" for each in blocks), "utf-8"
            )
