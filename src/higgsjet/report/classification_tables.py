"""The tables of the networks with classes."""

from higgsjet.report.table_format import TextTable, format_estimate
from higgsjet.results import Classification, Importance, Results


def _build_rejection_table(name: str, result: Classification) -> TextTable:
    header = [f"{name}: rejection of {result.reference}", *(f"at {100 * value:g}%" for value in result.efficiencies)]
    return TextTable(header, [[signal, *map(format_estimate, row)] for signal, row in result.rejections.items()])


def _build_confusion_table(name: str, result: Classification) -> TextTable:
    rows = [
        [true_class, *(f"{fraction:.3f}" for fraction in row), f"{count:,}"]
        for true_class, row, count in zip(result.classes, result.confusion, result.test_events, strict=True)
    ]
    return TextTable([f"{name}: true class", *(f"as {entry}" for entry in result.classes), "Test events"], rows)


def _build_importance_table(name: str, importances: dict[str, Importance]) -> TextTable:
    rows = [
        [feature, format_estimate(entry.loss_increase), format_estimate(entry.accuracy_decrease)]
        for feature, entry in importances.items()
    ]
    return TextTable([f"{name}: permuted feature", "Loss increase", "Accuracy decrease"], rows)


def build_metric_tables(results: Results) -> list[TextTable]:
    """Return the accuracy and AUC of all networks with classes, and the rejections of each."""
    rows = [
        [name, format_estimate(result.accuracy), format_estimate(result.auc), str(len(result.classes))]
        for name, result in results.classification.items()
    ]
    tables = [TextTable(["Network", "Accuracy", "Mean pairwise AUC", "Classes"], rows)]
    return tables + [_build_rejection_table(*item) for item in results.classification.items()]


def build_classification_tables(results: Results) -> list[TextTable]:
    """Return the tables of `report.html`: the metrics, the confusion matrices and the importances."""
    return [
        *build_metric_tables(results),
        *(_build_confusion_table(*item) for item in results.classification.items()),
        *(_build_importance_table(*item) for item in results.importance.items()),
    ]
