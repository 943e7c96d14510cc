"""This module trains scikit-learn's models on a table, on exactly the rows that a run has used."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import faircfl
from continual.data.names import name_key
from continual.data.readers.table import Table
from continual.data.samples import TEST, TRAIN
from continual.data.schema.statement import FEATURE_KINDS
from continual.data.tables.formats import read_cells
from continual.data.tables.rows import Owners, labelled_rows
from continual.data.tables.split_table import split_table
from faircfl.config import plugins

MOST_CATEGORIES = 254  # that boosting can tell apart
_NUMBERS = make_column_selector(dtype_include="number")
_WORDS = make_column_selector(dtype_exclude="number")


class Rows(NamedTuple):
    """These are a run's table as pandas reads it, and the rows that it trained and tested on.

    Attributes:
        table: every column.
        x: the columns that the run took as features.
        y: the labels.
        train: a mask of the training rows.
        test: a mask of the test rows.
    """

    table: pd.DataFrame
    x: pd.DataFrame
    y: np.ndarray
    train: np.ndarray
    test: np.ndarray


def rows_of(run: faircfl.Run) -> Rows:
    """Return the rows of a finished run of `data=table`, whose file is a plain CSV."""
    source: Table = plugins.load(run.config, "data")
    dataset = source.load(run.config.seed)
    assert dataset.spec.table and source.path and dataset.test.source is not None
    owners = Owners(source.client, source.task, source.period)
    labelled = labelled_rows(read_cells(Path(source.path), source.label), source, owners)
    split = split_table(labelled, dataset.spec.table, source, run.config.seed)
    train, test = split.roles == TRAIN, split.roles == TEST
    if not np.array_equal(split.digests[test], dataset.test.source):
        raise RuntimeError(f"the run did not split {source.path} as its rivals do")
    table = pd.read_csv(source.path, na_values=["?", ""], keep_default_na=False)
    columns = dataset.spec.table.schema.by_key
    features = {key for key, column in columns.items() if column.kind in FEATURE_KINDS}
    x = table[[name for name in table if name_key(name) in features]]
    return Rows(table, x, np.array(labelled.classes)[labelled.split.y], train, test)


def logistic_regression() -> Pipeline:
    """Return a model that scales the numbers, flags empty cells, and one-hot codes the rest."""
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    words = OneHotEncoder(handle_unknown="ignore")
    columns = make_column_transformer((numbers, _NUMBERS), (words, _WORDS), sparse_threshold=0)
    return make_pipeline(columns, LogisticRegression(max_iter=1000))


def boosting(x: pd.DataFrame, seed: int) -> Pipeline:
    """Return gradient boosting for these columns. Unpenalised, it diverges on rare classes."""
    words = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=MOST_CATEGORIES
    )
    columns = make_column_transformer((words, _WORDS), remainder="passthrough")
    model = HistGradientBoostingClassifier(
        l2_regularization=1,
        early_stopping=False,  # its own split refuses a class with one row
        categorical_features=[*range(len(_WORDS(x)))] or None,
        random_state=seed,
    )
    return make_pipeline(columns, model)


def accuracy_and_auroc(y: np.ndarray, probabilities: pd.DataFrame) -> tuple[float, float]:
    """Return the accuracy, and the labels' mean AUROC against the rest, both in percent."""
    tested = [label for label in probabilities if 0 < (y == label).sum() < len(y)]
    auroc = np.mean([roc_auc_score(y == label, probabilities[label]) for label in tested])
    return 100 * float((probabilities.idxmax(axis=1) == y).mean()), 100 * float(auroc)
