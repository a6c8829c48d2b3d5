"""What the checker has shown of each rule: one generated table for each target, with its reader and writer."""

from fakekernels.evidence.tables import DRY_RUN, FROM_SOURCE, REAL, Platform, Row, best, load, platforms, renew

__all__ = ["DRY_RUN", "FROM_SOURCE", "REAL", "Platform", "Row", "best", "load", "platforms", "renew"]
