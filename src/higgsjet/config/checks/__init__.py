"""The checks that span a config's sections. Each raises ValueError, with a message that starts with the invalid key."""

from higgsjet.config.checks.classifiers import check_classifiers
from higgsjet.config.checks.columns import check_columns
from higgsjet.config.checks.corrections import check_corrections, check_systematics
from higgsjet.config.checks.expressions import check_definitions, check_replaced_branches
from higgsjet.config.checks.nuisance_parameters import check_parameter_names, check_variation_samples
from higgsjet.config.checks.regions import check_regions
from higgsjet.config.checks.samples import CROSS_SECTION_REMEDY, check_processes, check_samples, needs_cross_section
from higgsjet.config.checks.search_options import check_search_options
from higgsjet.config.checks.studies import check_studies
from higgsjet.config.checks.taggers import check_tagger_names, check_taggers_and_figures
from higgsjet.config.checks.template_fits import check_template_fits
from higgsjet.config.queries import UncheckedConfig

__all__ = ["CROSS_SECTION_REMEDY", "check_config", "needs_cross_section"]


def check_config(config: UncheckedConfig) -> None:
    """Raise ValueError for the first inconsistency. A check may rely on the names that earlier ones have validated."""
    check_samples(config)
    check_processes(config)
    check_variation_samples(config)
    check_definitions(config)
    check_regions(config)
    check_tagger_names(config)
    check_columns(config)
    check_taggers_and_figures(config)
    check_corrections(config)
    check_systematics(config)
    check_replaced_branches(config)
    check_parameter_names(config)
    check_studies(config)
    check_search_options(config)
    check_classifiers(config)
    check_template_fits(config)
