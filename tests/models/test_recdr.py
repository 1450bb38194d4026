from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch
from scipy.stats import chisquare

from helpers.builders import CPU, compute_metrics, make_trainer
from helpers.datasets import make_interaction_log, make_test_split
from hyperbole.commands.check_model import make_synthetic_interactions
from hyperbole.models.recdr import expansion
from hyperbole.models.recdr.encoder import Encoder, compute_edge_keys
from hyperbole.models.recdr.node2vec import sample_walks
from hyperbole.ops.sparse import build_bipartite_graph
from hyperbole.recbole_adapter.config import ITEM, NEGATIVE, USER

SHORT_WALKS = {"n_walks": 2, "walk_length": 12}


@pytest.fixture(scope="module")
def split():
    return make_test_split(make_synthetic_interactions("domains"))


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.5)])
def test_walks_have_the_exact_transition_probabilities(p, q):
    graph = np.zeros((5, 5))
    graph[[0, 0, 1, 1, 1, 3], [1, 2, 2, 3, 4, 4]] = 1
    graph += graph.T
    walks = sample_walks(sp.csr_array(graph), np.tile(np.arange(5), 2000), 8, p, q, 0)
    triples = np.concatenate([walks[:, start : start + 3] for start in range(6)])
    for previous, current in zip(*graph.nonzero(), strict=True):
        biases = np.where(graph[previous], 1.0, 1 / q)
        biases[previous] = 1 / p
        weights = graph[current] * biases
        is_match = (triples[:, :2] == (previous, current)).all(1)
        counts = np.bincount(triples[is_match, 2], minlength=5)
        is_possible = weights > 0
        assert not counts[~is_possible].any()
        assert chisquare(counts[is_possible], weights[is_possible] / weights.sum() * counts.sum()).pvalue > 0.001


def test_chunked_expansion_equals_the_dense_computation(monkeypatch):
    monkeypatch.setattr(expansion, "_SIMILARITY_CHUNK_SIZE", 700)
    vectors = np.random.default_rng(0).normal(size=(100, 4))
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    similarities = (1 + unit_vectors @ unit_vectors.T) / 2 - 9 * np.eye(100)
    threshold = expansion.compute_similarity_quantile(torch.tensor(vectors), 0.97)
    assert threshold == pytest.approx(np.quantile(similarities[np.triu_indices(100, 1)], 0.97))
    expected = set()
    for source, row in enumerate(similarities):
        expected |= {(source, target) for target in np.argsort(-row)[:3] if row[target] > threshold}
    assert set(zip(*expansion.find_similar_pairs(torch.tensor(vectors), threshold, 3), strict=True)) == expected


def test_similar_expansion_links_users_of_one_cluster_and_random_expansion_does_not(split):
    same_cluster_shares = {}
    out_degrees = {}
    for mode in ("similar", "random"):
        graph = make_trainer("ReCDR", split, expansion=mode, alpha_quantile=0.9, **SHORT_WALKS).model.similarity_graph
        sources, targets = graph[:121, :121].nonzero()
        same_cluster_shares[mode] = (sources % 6 == targets % 6).mean()
        out_degrees[mode] = (graph > 0).sum(axis=1)
    assert same_cluster_shares["similar"] > 0.95
    assert same_cluster_shares["random"] < 0.25
    assert np.array_equal(out_degrees["similar"], out_degrees["random"])


def test_expansion_is_independent_of_test_rows(split):
    data = make_synthetic_interactions("domains")
    test_pairs = np.concatenate([queries.relevant.pairs for queries in split.test.queries])
    is_test_row = np.isin(data.rows.pairs, test_pairs)
    assert is_test_row.any()
    modified_data = replace(data, rows=replace(data.rows, item=data.rows.item + 72 * is_test_row))
    expected = make_trainer("ReCDR", split, **SHORT_WALKS).model.similarity_graph
    actual = make_trainer("ReCDR", make_test_split(modified_data), **SHORT_WALKS).model.similarity_graph
    assert expected.nnz > 0
    assert (actual != expected).nnz == 0


def pool_vectors(attention, vectors):
    return vectors.mean(0) if attention is None else attention(vectors)[:, 0].softmax(0) @ vectors


def propagate_dense(graph, embeddings):
    adjacency = torch.tensor(graph.toarray(), dtype=torch.float32)
    degrees = adjacency.sum(1)
    normalized = (adjacency / degrees.outer(degrees).sqrt()).nan_to_num()
    return sum(normalized.matrix_power(power) for power in (1, 2, 3)) @ embeddings


def encode_dense(encoder, graphs, output_matrix, edge_aggregation):
    output_weight = encoder.output.weight if output_matrix == "learned" else torch.eye(encoder.table.shape[1])
    outputs = []
    for node, embedding in enumerate(encoder.table):
        neighbour_ids = [graph.toarray()[node].nonzero()[0] for graph in graphs]
        neighbours_by_type = [encoder.table[ids] for ids in neighbour_ids if len(ids)]
        node_level = edge_level = torch.zeros_like(embedding)
        if neighbours_by_type:
            type_means = torch.stack([neighbours.mean(0) for neighbours in neighbours_by_type])
            if edge_aggregation == "propagated" and len(neighbour_ids[0]):
                type_means[0] = propagate_dense(graphs[0], encoder.table)[node]
            node_level = pool_vectors(encoder.node_attention, torch.cat(neighbours_by_type))
            edge_level = pool_vectors(encoder.edge_attention, type_means)
        outputs.append(embedding + output_weight @ (node_level + edge_level + node_level * edge_level))
    return torch.stack(outputs)


@pytest.mark.parametrize("attention", [True, False])
@pytest.mark.parametrize("output_matrix", ["learned", "identity", "learned-from-identity"])
@pytest.mark.parametrize("edge_aggregation", ["mean", "propagated"])
@torch.no_grad()
def test_encoder_equals_the_dense_formulas_and_excludes_masked_edges(attention, output_matrix, edge_aggregation):
    reading = {"output_matrix": output_matrix, "edge_aggregation": edge_aggregation}
    matrix = sp.csr_array(np.array([[1.0, 1, 0], [0, 1, 0], [0, 0, 0]]))
    joint_graph = build_bipartite_graph(matrix)
    similarity_graph = sp.csr_array(([1.0, 1], ([0, 2], [1, 0])), shape=(6, 6))
    torch.manual_seed(0)
    settings = {"embedding_size": 4, "n_neighbours": 20_000, "node_attention": attention, "edge_attention": attention}
    encoder = Encoder(joint_graph, similarity_graph, np.arange(6), device=CPU, **settings, **reading)
    assert len(list(encoder.output.parameters())) == (output_matrix != "identity")
    torch.testing.assert_close(encoder.eval()(), encode_dense(encoder, [joint_graph, similarity_graph], **reading))

    masked_edge_keys = compute_edge_keys(torch.tensor([[0, 2], [3, 5]]), 6)  # (2, 5) is not an edge.
    matrix[0, 0] = 0
    expected = encode_dense(encoder, [build_bipartite_graph(matrix), similarity_graph], **reading)
    torch.testing.assert_close(encoder.train()(masked_edge_keys), expected, atol=0.02, rtol=0)


@pytest.mark.parametrize("edge_aggregation", ["mean", "propagated"])
def test_masked_edges_equal_deleted_edges_in_edge_level_values_and_gradients(edge_aggregation):
    settings = {"embedding_size": 4, "n_neighbours": 1, "node_attention": True, "edge_attention": True}
    settings |= {"output_matrix": "learned", "edge_aggregation": edge_aggregation}
    rng = np.random.default_rng(0)
    matrix = rng.random((8, 12)) < 0.4
    is_masked = rng.random((8, 12)) < 0.3
    node_ids = np.r_[:8, 11:20]  # A local graph, which omits some items.
    joint_graph = build_bipartite_graph(sp.csr_array(matrix.astype(float)))
    encoder = Encoder(joint_graph, sp.csr_array((20, 20)), node_ids, device=CPU, **settings)
    masked_pairs = torch.tensor(np.argwhere(is_masked) + np.array([0, 8])).T
    actual = encoder.aggregate_edge_level(compute_edge_keys(masked_pairs, 20))

    remaining_graph = build_bipartite_graph(sp.csr_array((matrix & ~is_masked).astype(float)))[node_ids][:, node_ids]
    if edge_aggregation == "propagated":
        expected = propagate_dense(remaining_graph, encoder.table)
    else:
        adjacency = torch.tensor(remaining_graph.toarray(), dtype=torch.float32)
        expected = adjacency / adjacency.sum(1, keepdim=True).clamp(min=1) @ encoder.table
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(output.square().sum(), encoder.table) for output in (actual, expected)]
    torch.testing.assert_close(*gradients)


@pytest.mark.parametrize(("batch_size", "pass_count"), [(64, 1), (100_000, 4)])
def test_a_forward_pass_masks_its_own_positives_and_at_most_a_quarter_of_the_edges(split, batch_size, pass_count):
    trainer = make_trainer("ReCDR", split, train_batch_size=batch_size, expansion="none", graphs="enhanced")
    model = trainer.model.train()
    batch = next(trainer.build_passes()[0][0].iterate_epoch(torch.Generator().manual_seed(0)))
    passes = []
    model.enhanced.register_forward_hook(lambda _, inputs, output: passes.append((inputs[0], output)))
    triples = model.embed_triples(model.get_node_ids(*model.get_triples(batch)))
    assert len(passes) == pass_count
    assert all(len(keys) / 2 < model.training_matrix.nnz / 4 + 1 for keys, _ in passes)
    positive_keys = batch[USER] * (model.n_users + model.n_items) + model.n_users + batch[ITEM]
    for user_id, key, embedding in zip(batch[USER], positive_keys, triples[0], strict=True):
        assert any(key in keys and torch.equal(output[user_id], embedding) for keys, output in passes)


def test_a_negative_from_the_other_domain_is_resampled(split):
    model = make_trainer("CMF", split).model
    batch = {USER: torch.tensor([1, 1, 1]), ITEM: torch.tensor([13, 157, 13]), NEGATIVE: torch.tensor([200, 5, 7])}
    negative_ids = model.get_triples(batch)[2]
    assert model.item_domain[negative_ids].tolist() == [0, 1, 0]
    assert negative_ids[2] == 7


@pytest.mark.parametrize(("model", "model_settings"), [("ReCDR", SHORT_WALKS), ("CMF", {})])
def test_preferences_transfer_from_the_dense_domain_to_the_sparse_domain(model, model_settings):
    # Each user has one training row in the sparse domain, so its items never co-occur.
    domains = [
        {"path": make_interaction_log(240, 80, 3), "name": "sparse"},
        {"path": make_interaction_log(240, 48, 10, seed=1), "name": "dense"},
    ]
    split = make_test_split({"domains": domains})
    settings = {"epochs": 40, "learning_rate": 0.01, "train_batch_size": 1024}
    assert compute_metrics("BPR", split, ["hit@20"], **settings)["sparse", "all"][0] < 0.35
    assert compute_metrics(model, split, ["hit@20"], **settings, **model_settings)["sparse", "all"][0] > 0.7


def compute_loss_with_fixed_weights(split, **settings):
    """Return the loss of one batch. A switch shifts the initialisation, so each parameter is seeded by its name."""
    trainer = make_trainer("ReCDR", split, embedding_size=8, **SHORT_WALKS, **settings)
    batch = next(trainer.build_passes()[0][0].iterate_epoch(torch.Generator().manual_seed(0)))
    with torch.no_grad():
        for name, parameter in trainer.model.named_parameters():
            rng = np.random.default_rng(list(name.encode()))
            parameter.copy_(torch.from_numpy(rng.normal(scale=0.5, size=parameter.shape)))
        torch.manual_seed(0)
        return trainer.model.train().calculate_loss(batch).item()


@pytest.fixture(scope="module")
def default_loss(split):
    return compute_loss_with_fixed_weights(split)


def test_loss_with_fixed_weights_is_deterministic(split, default_loss):
    assert compute_loss_with_fixed_weights(split) == default_loss


@pytest.mark.parametrize(
    "switch",
    [
        {"graphs": "local"},
        {"graphs": "enhanced"},
        {"expansion": "none"},
        {"expansion": "random"},
        {"node_attention": False},
        {"edge_attention": False},
        {"output_matrix": "identity"},
        {"edge_aggregation": "propagated"},
        {"hide_batch_edges": False},
    ],
    ids=str,
)
def test_switch_changes_the_loss_with_fixed_weights(split, default_loss, switch):
    assert compute_loss_with_fixed_weights(split, **switch) != pytest.approx(default_loss, rel=1e-5)
