"""Checks a written export before it gets a version number."""

from __future__ import annotations

from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special
import tensorflow as tf

from tfrecs.data.corpus import Corpus
from tfrecs.ranking.batches import BatchRanker
from tfrecs.ranking.ranker import Ranker
from tfrecs.ranking.requests import read_requests
from tfrecs.serving import warmup
from tfrecs.serving.exported import Export, all_nodes
from tfrecs.serving.signatures import INPUTS

# Core ops that TensorFlow has had since 2.0, so that an older server has them too.
ALLOWED_OPS = frozenset(
    """
    Abs Add AddN AddV2 All Any AssignVariableOp BatchMatMul BatchMatMulV2 BiasAdd
    BroadcastTo Cast ConcatV2 Const Cos Cumsum DisableCopyOnRead Div DivNoNan Einsum Elu
    EnsureShape
    Equal Erf Exp ExpandDims Fill Floor FloorDiv FloorMod GatherNd GatherV2 Greater
    GreaterEqual Identity IdentityN If LeakyRelu Less LessEqual Log Log1p LogicalAnd
    LogicalNot LogicalOr LookupTableExportV2 LookupTableFindV2 LookupTableImportV2
    LowerBound MatMul Max Maximum Mean MergeV2Checkpoints Min Minimum Mul
    MutableHashTableV2 Neg NoOp NotEqual OnesLike Pack Pad PadV2 PartitionedCall
    Placeholder PlaceholderWithDefault Pow Prod RaggedRange Range ReadVariableOp RealDiv
    Relu Reshape ResourceGather RestoreV2 ReverseV2 Rsqrt SaveV2 ScatterNd Select
    SelectV2 Selu Shape ShardedFilename Sigmoid Sign Sin Size Slice Softmax Softplus
    SparseTensorDenseMatMul SparseToDense Split SplitV Sqrt Square SquaredDifference Squeeze
    StatefulPartitionedCall StatelessIf StatelessWhile StaticRegexFullMatch
    StaticRegexReplace StopGradient StringLower
    StridedSlice StringJoin Sub Sum Tanh TensorListConcatV2 TensorListReserve
    TensorListSetItem TensorScatterAdd TensorScatterUpdate Tile TopKV2 Transpose Unique
    UniqueWithCounts
    Unpack UnsortedSegmentMax UnsortedSegmentSum UpperBound VarHandleOp
    VarIsInitializedOp Where While ZerosLike
    """.split()  # noqa: SIM905
)
_USERS, _K, _LONGEST_LIST = 4, 5, 8
_TERMS = ("history", "basket", "deny")


class ExportError(RuntimeError):
    def __init__(self, cause: str) -> None:
        super().__init__(f"The export failed its check and was not published: {cause}")


def check_ops(graph: Any) -> None:
    """Refuses a meta graph with XLA, or with an op that a stock server may lack."""
    functions, nodes = graph.graph_def.library.function, all_nodes(graph)
    foreign = (
        {n.op for n in nodes} - {f.signature.name for f in functions} - ALLOWED_OPS
    )
    if foreign:
        raise ExportError(
            f"a stock server may lack the ops {sorted(foreign)}. Write the custom layer "
            "with core TensorFlow ops."
        )
    if any(
        "_XlaMustCompile" in x.attr and x.attr["_XlaMustCompile"].b
        for x in (*nodes, *functions)
    ):
        raise ExportError("the server has XLA off. Remove jit_compile from the layer.")


def _examples(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
    """Rows of a few users, then a stranger; and of a few popular items."""
    active = np.flatnonzero(corpus.histories.lengths)
    users = active[np.linspace(0, len(active) - 1, _USERS).astype(int)]
    items = np.argsort(-corpus.popularity, kind="stable")[:_LONGEST_LIST]
    return np.append(users, -1).astype(np.int32), items.astype(np.int32)


def sample_requests(corpus: Corpus) -> list[warmup.Request]:
    """One small request for each signature."""
    users, items = _examples(corpus)
    texts = list(corpus.item_ids.texts[items])
    values: dict[str, Any] = {
        "user": [*corpus.user_ids.texts[users[:-1]], ""],
        "item": texts[:1] * len(users),
        "k": [_K] * len(users),
    }
    for name in ("exclude", "history", "candidates"):
        values |= {
            name: [texts] * len(users),
            f"{name}_length": [len(texts)] * len(users),
        }
    terms = [f"{prefix}:{text}" for prefix, text in zip(_TERMS, texts, strict=False)]
    values |= {"terms": [terms] * len(users), "terms_length": [len(terms)] * len(users)}
    return [
        (signature, {n: values[n] for n in names})
        for signature, names in INPUTS.items()
    ]


def _expected(ranker: BatchRanker) -> dict[str, Any]:
    """What the model in memory answers to `sample_requests`."""
    users, items = _examples(ranker.corpus)
    listed = np.isin(np.arange(len(ranker.corpus.item_ids)), items)
    history = list(ranker.corpus.item_ids.values[items])
    _, requests, _ = read_requests(ranker.corpus, None, history, None)
    candidates = np.tile(items, (len(users), 1))
    asked = [*ranker.corpus.user_ids.values[users[:-1]], ""]
    _, general, _ = read_requests(ranker.corpus, asked, history[:1], history[1:2])
    denied = np.isin(np.arange(len(listed)), items[2:3])
    return {
        "recommend": ranker.for_requests(general, _K, ~denied),
        "serving_default": ranker.for_users(users, _K),
        "recommend_excluding": ranker.for_users(users, _K, ~listed),
        "recommend_from_history": ranker.for_requests(requests, _K),
        "rank": ranker.rank(users, candidates, len(items)),
        "similar_items": ranker.similar(items[:1], _K),
        "score": ranker.logits(users, np.full(len(users), items[0])),
    }


def _agrees(
    signature: str, served: dict[str, np.ndarray], expected: Any, corpus: Corpus
) -> bool:
    def close(left: np.ndarray, right: np.ndarray) -> bool:
        return left.shape == right.shape and np.allclose(left, right, 1e-3, 1e-5)

    if signature == "score":
        return close(served["scores"], scipy.special.expit(expected))
    scores = expected.scores
    rows = slice(
        1 if signature in ("similar_items", "recommend_from_history") else None
    )
    real = np.arange(served["items"].shape[1]) < served["count"][rows, None]
    if not close(served["scores"][rows][real], scores):
        return False
    # Rounding may swap items whose scores are all but equal, or at the end of a list.
    steps = np.abs(np.diff(scores)) > 1e-3 * np.abs(scores[1:]) + 1e-5
    clear = np.append(True, steps) & np.append(
        steps & (np.diff(expected.ranks) > 0), False
    )
    same = corpus.item_ids.rows(served["items"][rows][real]) == expected.items
    return bool(same[clear[: len(same)]].all())


def verify(folder: Path, ranker: Ranker) -> None:
    """Checks the ops, then replays the warm-up and compares it with the model."""
    with closing(Export(folder, once=True)) as exported:
        check_ops(exported.graph)
        with tf.device("CPU:0"):  # Where it is served. A GPU's TF32 rounds otherwise.
            expected = _expected(BatchRanker(ranker, once=True))
        for signature, inputs in warmup.read(folder):
            served = exported.run(signature, **inputs)
            if not _agrees(signature, served, expected.pop(signature), ranker.corpus):
                raise ExportError(
                    f"{signature} does not answer as the model does. Check that every "
                    "custom layer is deterministic at inference."
                )
    if expected:
        raise ExportError(f"{list(expected)} have no warm-up request. Export again.")
