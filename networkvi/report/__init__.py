"""The HTML report. Internal; use :func:`networkvi.pl.report`."""

from networkvi.report._page import analyse, report, write_page
from networkvi.report._umap import spread_sample, umap
