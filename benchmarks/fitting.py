"""A fit on data sets in memory."""

from plastica.api import fitting
from plastica.data.job import Job


def fit(start, data, test=None, unlabelled=None, **options):
    return fitting.fit(start, Job(data, unlabelled, test, {}, {}), fitting.Options(**options))
