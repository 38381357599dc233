"""The dataset and its views as torch datasets. Importing this imports torch, if it is installed."""

from typing import Any, TypeVar

from wids.dataset.core import Samples
from wids.dataset.numbering import Indices
from wids.dataset.view import View
from wids.pytorch import Dataset

T_co = TypeVar("T_co", covariant=True)


class DatasetView(View, Dataset[Any]):
    __doc__ = View.__doc__


class ShardListDataset(Samples, Dataset[T_co]):
    __doc__ = Samples.__doc__

    def select(self, indices: Indices) -> DatasetView:
        return DatasetView(self, super().select(indices).indices)
