import copy

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import leaky_relu
from torch.testing import assert_close

from networkvi.nn import GeneLayers, GeneLinks, GOLayers, ScalarOp, before_activation
from networkvi.nn._free_programs import FreePrograms
from networkvi.nn._sparse_rows import SparseRows

both_paths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def random_layers(seed):
    """Any DAG, with trained-looking weights; also its graph and some cells."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    n_genes, n_terms, gene_units, term_units = (int(rng.integers(1, n)) for n in (30, 25, 4, 4))
    edges = [(int(s), t) for t in range(n_terms) for s in rng.integers(0, n_genes + t, rng.integers(1, 5))]
    layers = GOLayers(n_genes, *zip(*edges, strict=True), gene_units=gene_units, term_units=term_units)
    layers.edges.theta.data.normal_(0, 0.3)
    layers.calibrate(torch.rand(50, n_genes * gene_units))
    graph = nx.DiGraph((s, n_genes + t) for s, t in edges)
    return layers, graph, n_genes, torch.rand(int(rng.choice([1, 9, 259])), n_genes * gene_units)


def dense_matrix(edges):
    graph, weight = edges.graph, edges()
    empty = weight.new_zeros(graph.n_rows, graph.n_inputs + graph.n_rows)
    return empty.index_put((graph.target, graph.source), weight)


def dense_terms(layers, genes):
    n_inputs = genes.shape[1]
    values = genes - layers.centre[:n_inputs]
    for row, weight in enumerate(dense_matrix(layers.edges)):
        total = layers.scale[row] * (values @ weight[: n_inputs + row])
        values = torch.column_stack([values, leaky_relu(total, 0.2) - layers.centre[n_inputs + row]])
    return values[:, n_inputs:]


def with_gradients(out, leaves):
    probe = torch.cos(torch.arange(out.numel(), dtype=out.dtype)).reshape(out.shape)
    return [t.double() for t in (out, *torch.autograd.grad((out * probe).sum(), leaves))]


@both_paths
@pytest.mark.parametrize("seed", range(12))
def test_any_dag_equals_the_dense_reference(seed, dtype):
    layers, _, _, genes = random_layers(seed)
    reference, x64 = copy.deepcopy(layers).double(), genes.double().requires_grad_()
    layers, x = layers.to(dtype), genes.to(dtype).requires_grad_()
    expected = with_gradients(dense_terms(reference, x64), [x64, reference.edges.theta])
    tolerance = 1e-3 if dtype == torch.float32 else 1e-9
    assert_close(with_gradients(layers(x), [x, layers.edges.theta]), expected, rtol=tolerance, atol=tolerance)


@both_paths
@pytest.mark.parametrize("seed", range(6))
def test_a_term_rises_with_its_genes_and_ignores_all_others(seed, dtype):
    layers, graph, n_genes, genes = random_layers(seed)
    jacobian = torch.autograd.functional.jacobian(layers.to(dtype), genes[:1].to(dtype))
    jacobian = jacobian.reshape(layers.n_terms, layers.term_units, n_genes, -1)
    for term in range(layers.n_terms):
        inside = torch.tensor([gene in nx.ancestors(graph, n_genes + term) for gene in range(n_genes)])
        assert (jacobian[term, :, ~inside] == 0).all()
        assert (jacobian[term, 0, inside, 0] > 0).all()
        assert (jacobian[term, 0, :, 1:] == 0).all()


def test_the_first_training_minibatch_standardises_each_term_and_a_loaded_layer_keeps_that():
    torch.manual_seed(0)
    layers, genes = GOLayers(3, [0, 1, 2, 3], [0, 0, 1, 1]), 50 * torch.randn(200, 3) + 7
    activity = before_activation(layers, layers(genes).T)[:: layers.term_units]
    assert_close(activity.mean(1), torch.zeros(2), atol=1e-4, rtol=0)
    assert_close(activity.std(1), torch.ones(2), atol=0.01, rtol=0)
    loaded = GOLayers(3, [0, 1, 2, 3], [0, 0, 1, 1])
    loaded.load_state_dict(layers.state_dict())
    assert_close(loaded(genes[:5]), layers(genes)[:5])


def test_a_cycle_is_refused():
    with pytest.raises(ValueError, match="children before parents"):
        GOLayers(1, [0, 2, 1], [0, 0, 1])


@both_paths
@pytest.mark.parametrize("sparse", [True, False])
@pytest.mark.parametrize("seed", range(4))
def test_any_wiring_equals_the_dense_reference(seed, sparse, dtype):
    rng = np.random.default_rng(seed)
    links, pairs = (np.nonzero(rng.random(shape) < 0.2) for shape in [(20, 8), (8, 8)])
    links, pairs = (*links, rng.random(len(links[0])) + 0.1), (*pairs, rng.uniform(-1, 1, len(pairs[0])))
    block = GeneLinks(20, list("ABCDEFGH"), links, pairs, 1 + seed % 3).to(dtype)
    programs = FreePrograms(20, np.array([3, 4, 17]), 5).to(dtype)
    x = torch.tensor(rng.poisson(0.5, (37, 20)), dtype=dtype)
    given = SparseRows.from_dense(x) if sparse else x.T
    x = x - (centre := torch.tensor(rng.random(20), dtype=dtype))
    genes = dense_matrix(block.links)[:, :20] @ x.T
    genes = genes + dense_matrix(block.pairs)[:, : len(genes)] @ genes
    leaves = [*block.parameters(), programs.weight]
    ours = with_gradients(torch.cat([block.encode(given, centre=centre), programs(given, centre).T]), leaves)
    expected = with_gradients(torch.cat([genes, (x[:, [3, 4, 17]] @ programs.weight).T]), leaves)
    assert_close(ours, expected, rtol=1e-4, atol=1e-4)


def test_geneobj_lists_genes_in_order_of_first_appearance():
    geneobj = GeneLayers.get_geneobj(["B", "A", None, "B", float("nan"), ""], 3)
    assert list(geneobj.items()) == [
        ("B", {"inputs": [{"index": 0}, {"index": 3}], "layersize": 3}),
        ("A", {"inputs": [{"index": 1}], "layersize": 3}),
    ]


def reach(layers):
    """Which of the four columns each gene's units read."""
    jacobian = torch.autograd.functional.jacobian(layers.eval(), torch.ones(1, 4))
    return (jacobian.reshape(-1, 4, 4) != 0).any(1).int().tolist()


def test_a_gene_reads_its_own_features_only():
    layers = GeneLayers(["B", "A", "B", None])
    assert layers(torch.rand(5, 4)).shape == (5, 8)
    assert reach(layers) == [[1, 0, 1, 0], [0, 1, 0, 0]]


@pytest.mark.parametrize(
    "edges", [[("A", "B"), ("A", "other")], pd.DataFrame([("A", "B", 0.4)]), nx.DiGraph([("A", "B")])]
)
def test_an_interaction_lets_the_target_read_the_source(edges):
    assert reach(GeneLayers(["B", "A", "B", None], gene_layer_interaction_source=edges)) == [
        [1, 1, 1, 0],
        [0, 1, 0, 0],
    ]


def test_covariates_move_only_the_free_units():
    layers = GeneLayers(["A", "B"], n_cat_list=[2], activation_fn=torch.nn.Identity).eval()
    first, second = layers(torch.ones(2, 2), torch.tensor([[0], [1]]))
    assert (first != second).tolist() == [False, True, True, True] * 2


def test_gene_layers_refuse_the_wrong_input():
    with pytest.raises(ValueError, match=r"\(cells, 2\)"):
        GeneLayers(["A", "B"])(torch.ones(1, 3))
    with pytest.raises(TypeError, match="not a path"):
        GeneLayers(["A"], gene_layer_interaction_source="edges.csv")


@pytest.mark.parametrize(
    ("operation", "result"), [("multiply", 12), ("truediv", 3), ("add", 8), ("subtract", 4)]
)
def test_scalar_op_keeps_its_input_on_the_left(operation, result):
    layer = ScalarOp.from_config(ScalarOp(operation, 2).get_config())
    assert layer(torch.tensor(6.0)) == layer.call(torch.tensor(6.0)) == result
    assert not layer.state_dict()


@pytest.mark.parametrize("arguments", [("power", 2), ("truediv", 0), ("add", float("nan"))])
def test_scalar_op_refuses_what_it_cannot_do(arguments):
    with pytest.raises(ValueError):
        ScalarOp(*arguments)
