"""`semiparse evaluate`: scores a parsed file against a gold one."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

from semiparse.drawing.text import aligned, visible
from semiparse_models.errors import InputError
from semiparse_models.evaluation import attachment
from semiparse_models.evaluation.breakdown import By, breakdown, confusions
from semiparse_models.evaluation.conll18 import score_aligned
from semiparse_models.files.reading import STANDARD_STREAM
from semiparse_models.files.writing import open_output
from semiparse_models.treebank.conll import read_treebank, require_treebank


def evaluate(
    gold: Annotated[Path, typer.Argument(metavar="GOLD", help="The gold trees.")],
    predicted: Annotated[
        Path,
        typer.Argument(metavar="PREDICTED", help="The same words, or with --align the same text, parsed."),
    ],
    convention: Annotated[
        str, typer.Option(metavar="|".join(attachment.CONVENTIONS), help="Which words and labels count.")
    ] = "conll18",
    align: Annotated[
        bool, typer.Option("--align", help="Score the words, sentences, tags and lemmas too, as udeval does.")
    ] = False,
    by: Annotated[
        list[By] | None,
        typer.Option(help="Break the scores down, and list frequent label confusions. May be repeated."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    against: Annotated[
        Path | None, typer.Option(metavar="OTHER", help="Test the difference from another system's output.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The encoding of GOLD. Parsed files are UTF-8.")
    ] = None,
) -> None:
    """Score parsed sentences against gold ones."""
    if convention not in attachment.CONVENTIONS:
        raise InputError(f"the convention {convention!r} is not one of {', '.join(attachment.CONVENTIONS)}")
    if align and (against or by or convention != "conll18"):
        raise InputError(
            "--align scores one file as the official scorer does: drop --against, --by and --convention"
        )
    gold_sentences = require_treebank(gold, encoding)
    if align:
        scored = score_aligned(gold_sentences, require_treebank(predicted))
        measures = {name: score.summary() for name, score in scored.items()}
        _print(json.dumps(measures) if as_json else _tabulate("", measures.items()))
        return
    scores = attachment.evaluate(gold_sentences, read_treebank(predicted), convention)
    attachment.check_convention(gold_sentences, convention)
    report: dict[str, Any] = scores.summary()
    if against:
        other = attachment.evaluate(gold_sentences, read_treebank(against), convention)
        report["against"] = {
            metric: {"other": other.percent(metric), **attachment.paired_bootstrap(scores, other, metric)}
            for metric in ("uas", "las")
        }
    tables = {kind: breakdown(scores, kind) for kind in by or []}
    confused = confusions(scores) if by else []
    if as_json:
        report |= {f"by_{kind}": rows for kind, rows in tables.items()} | (
            {"confusions": confused} if by else {}
        )
        _print(json.dumps(report))
        return
    sections = [_summarize(report), *(_tabulate(kind, rows.items()) for kind, rows in tables.items())]
    if confused:
        sections.append(
            _tabulate(
                "confusion",
                ((f"{row.pop('gold')} taken for {row.pop('predicted')}", row) for row in confused),
            )
        )
    _print("\n\n".join(sections))


def _print(text: str) -> None:
    with open_output(STANDARD_STREAM) as stream:
        print(text, file=stream)


def _tabulate(title: str, rows: Iterable[tuple[str, dict[str, float]]]) -> str:
    names, values = zip(*rows, strict=True)
    heading = [key.upper() if key in ("f1", "uas", "las") else key.replace("_", " ") for key in values[0]]
    cells = [
        [str(value) if isinstance(value, int) else f"{value:.2f}" for value in row.values()] for row in values
    ]
    lines = aligned([heading, *cells], right=True).split("\n")
    return aligned(list(zip([title, *map(visible, names)], lines, strict=True)))


def _summarize(report: dict[str, Any]) -> str:
    convention = report["convention"]
    subtypes = attachment.CONVENTIONS[convention].subtypes
    main, other = ("with", "without") if subtypes else ("without", "with")
    lines = [
        f"UAS {report['uas']:6.2f}  ({convention}, {report['words']} words)",
        f"LAS {report['las']:6.2f}  ({convention}, {main} subtypes)",
    ]
    if convention == "ud-nopunct":
        lines.append(f"LAS {report[f'las_{other}_subtypes']:6.2f}  ({convention}, {other} subtypes)")
    crossing = report["crossing"]
    for metric, file in [("precision", "predicted"), ("recall", "gold")]:
        if crossing[file]:
            lines.append(
                f"crossing {metric} {crossing[metric]:6.2f}  ({convention}, {crossing[file]} {file} arcs)"
            )
    for metric, test in report.get("against", {}).items():
        lines.append(
            f"{metric.upper()} {test['difference']:+6.2f}  against {test['other']:.2f} ({convention}, paired "
            f"bootstrap: 95% interval {test['low']:+.2f} to {test['high']:+.2f}, p = {test['p_value']:.4f})"
        )
    return "\n".join(lines)
