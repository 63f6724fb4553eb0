"""What a catalog says about cheating: the findings that the report, the terminal and the keep list share."""

from mining.catalog.audit.checks import UNSURE, Audit, Check, audits_of
from mining.catalog.audit.finding import AuditFinding, Kind

__all__ = ["UNSURE", "Audit", "AuditFinding", "Check", "Kind", "audits_of"]
