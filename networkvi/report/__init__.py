"""The HTML report. Internal; use :func:`networkvi.pl.report`."""

from typing import TYPE_CHECKING

from networkvi.report._page import analyse, report, write_page
from networkvi.report._umap import spread_sample, umap

if TYPE_CHECKING:
    from networkvi.report._analysis import Analysis
