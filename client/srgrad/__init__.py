"""The Python client of srgrad. The names in `__all__` are its whole public surface."""

from srgrad._asynchronous import AsyncClient, AsyncDataset, AsyncJob
from srgrad._client import Client
from srgrad._comparison import Comparison
from srgrad._dataset import Dataset
from srgrad._errors import (
    DeadlineExceeded,
    InvalidDataset,
    InvalidExpression,
    InvalidRequest,
    InvalidTheta,
    NotFound,
    SrgradError,
    TooLarge,
    Unauthorized,
    Unavailable,
)
from srgrad._groups import GroupFits
from srgrad._job import Job
from srgrad._objective import Objective
from srgrad._population import Population
from srgrad._results import Derived, Evaluation, Fit, Prediction, Progress, Pruned, Report, Simplified, Tree

__all__ = [
    "AsyncClient",
    "AsyncDataset",
    "AsyncJob",
    "Client",
    "Comparison",
    "Dataset",
    "DeadlineExceeded",
    "Derived",
    "Evaluation",
    "Fit",
    "GroupFits",
    "InvalidDataset",
    "InvalidExpression",
    "InvalidRequest",
    "InvalidTheta",
    "Job",
    "NotFound",
    "Objective",
    "Population",
    "Prediction",
    "Progress",
    "Pruned",
    "Report",
    "Simplified",
    "SrgradError",
    "TooLarge",
    "Tree",
    "Unauthorized",
    "Unavailable",
]
