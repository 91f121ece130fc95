"""Fuzz the parser, the compiler and the evaluator of expressions: any text gives values or a message.

pip install atheris
python benchmarks/fuzz_expressions.py -max_total_time=60
"""

import sys
from pathlib import Path

TERMS = (
    *("jets", "muons", "tagged", "Jet", "Muon", "MET", "MET_pt", "Jet_pt", "PSWeight", "pt", "candidate", "unknown"),
    *("0", "1", "-1", "2.5", "1e300", "true", "missing", "inf", "'text'", "jets[0]", "jets.pt", "Muon.jetIdx"),
)
FORMS = (
    *("@.pt", "@.phi", "@.mass", "@[@]", "@[:@]", "@[@:]", "(-@)", "(not @)", "(@ if @ else @)", "p4(@, @, @, @)"),
    *(f"(@ {symbol} @)" for symbol in ("+", "*", "/", "%", "**", "&", "|", ">>", "<", "==", "and", "or")),
    *(f"{name}(@)" for name in ("abs", "log", "count", "sum", "any", "all", "max", "exists", "has", "mass")),
    *(f"{name}(@, @)" for name in ("min", "mass", "delta_r", "delta_phi")),
)


def generate_text(data):
    """Return a well-formed expression of any types, in which each byte of `data` chooses a term or a form."""
    text = "@"
    for byte in data:
        choices = FORMS if byte >= 128 and text.count("@") < 4 else TERMS
        text = text.replace("@", choices[byte % len(choices)], 1)
    return text.replace("@", "1")


def evaluate_or_refuse(table, text):
    """Return True if `text` gives a value for each event, and False if it gives a message for the user."""
    from higgsjet.errors import UserError
    from higgsjet.processors.expressions.syntax import ExpressionError

    try:
        values = table.evaluate_column(text)
    except (ExpressionError, UserError):
        return False
    assert values.shape in ((1, len(table)), (len(table.settings.variations), len(table))), text
    return True


def main():
    import atheris

    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    import higgsjet.processors.expressions.kernels  # noqa: F401, numba can't compile instrumented code

    with atheris.instrument_imports(include=["higgsjet.processors.expressions"]):
        from expression_toy import build_table, make_events

    from higgsjet.processors.corrections.object_corrections import ObjectCorrections
    from higgsjet.processors.corrections.settings import JetShift

    table = build_table(make_events(1, 20), ObjectCorrections(shifts={"jes": JetShift(large=0.2)}))

    def test_input(data):
        evaluate_or_refuse(table, generate_text(data))
        evaluate_or_refuse(table, data.decode(errors="replace"))

    atheris.Setup(sys.argv, test_input)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
