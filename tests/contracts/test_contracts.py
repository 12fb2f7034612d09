"""Every public layer against every contract, and the page that reports it."""

import pytest

import tgx.nn
from tests.contracts.cases import CASES
from tests.contracts.checks import CONTRACTS
from tests.contracts.page import PAGE, render


@pytest.mark.parametrize("contract", CONTRACTS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.label)
def test_contract(case, contract):
    CONTRACTS[contract](case)


def test_every_public_layer_has_a_case():
    layers = {name for name in tgx.nn.__all__ if isinstance(getattr(tgx.nn, name), type)}
    assert {type(case.layer()).__name__ for case in CASES} == layers
    for case in CASES:
        assert case.label.partition(",")[0] == type(case.layer()).__name__
        assert case.limits.keys() <= {"DataLoader", "to_hetero", "GNNExplainer", "Captum"}  # which check them


def test_the_page_is_what_the_cases_give():
    assert PAGE.read_text(encoding="utf-8") == render(), "run python -m tests.contracts.page"


@pytest.mark.parametrize("label", ["ChebConv", "BernConv", "GMMConv", "BoxConv"])
def test_inductor_compiles_for_any_size(label):
    CONTRACTS["compile"](next(case for case in CASES if case.label == label), "inductor")
