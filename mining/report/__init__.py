"""Pictures of a catalog: the HTML report and contact sheets."""

from mining.report.sheet import write_sheet
from mining.report.site import write_report

__all__ = ["write_report", "write_sheet"]
