"""Verdicts control the false positive rate, and use the same numbers as the tables."""

import numpy as np
import pandas as pd
import pytest
from test_experiments import write_dataset

from vista.core.faces import LABELS
from vista.experiments.claims import check_claims
from vista.experiments.diagnostics import collect_decisions, compute_arbitration_rates
from vista.experiments.evaluation import (
    WARM_UP_GRID,
    WEIGHT_GRID,
    compute_score_variation,
    evaluate_methods,
    reduce_grid,
    sweep,
)
from vista.experiments.statistics import (
    ALL,
    HOLDS,
    INCONCLUSIVE,
    Claim,
    Estimate,
    estimate_difference,
    estimate_over_episodes,
    estimate_rate_over_people,
    evaluate_claims,
    pivot_results,
    subtract_columns,
)
from vista.registry import make_method

TRIAL_COUNT = 1000
START_COUNT = 8
# Distributions of a method's deviation from an episode's mean score.
NOISE_MODELS = {
    "normal": lambda rng, size: rng.normal(0, 4, size),
    "occasional early merge": lambda rng, size: -rng.exponential(12, size) * (rng.random(size) < 0.3),
    "none": lambda rng, size: np.zeros(size),
}


def simulate_conclusive_fraction(episode_count, noise_model, effect=0):
    """Return the fraction of simulated two-method comparisons with true difference `effect` that are conclusive."""
    rng = np.random.default_rng(episode_count)
    shape = (TRIAL_COUNT, 2, episode_count)
    episode_means = (
        rng.uniform(60, 95, (TRIAL_COUNT, 1, episode_count)) + NOISE_MODELS[noise_model](rng, shape) + [[effect], [0]]
    )
    scores = episode_means[..., None] + NOISE_MODELS["occasional early merge"](rng, (*shape, START_COUNT))
    rows = pd.MultiIndex.from_product(
        map(range, (2 * TRIAL_COUNT, episode_count, START_COUNT)), names=["Method", "Unit", "Start"]
    )
    results = pd.DataFrame({"ID_Acc": scores.ravel(), "Series": "s"}, rows).reset_index()
    means = pivot_results(results.assign(Episode=results["Unit"]))["ID_Acc"]
    claim = Claim("a beats b", subtract_columns)
    estimates = (
        estimate_over_episodes(means.iloc[:, column : column + 2], subtract_columns)
        for column in range(0, 2 * TRIAL_COUNT, 2)
    )
    return np.mean([claim.get_verdict(estimate)[0] != INCONCLUSIVE for estimate in estimates])


@pytest.mark.parametrize("noise_model", NOISE_MODELS)
@pytest.mark.parametrize("episode_count", [1, 2, 6, 15])
def test_false_positive_rate_is_at_most_seven_percent(episode_count, noise_model):
    fraction = simulate_conclusive_fraction(episode_count, noise_model)
    print(f"{episode_count} episodes, noise {noise_model}: {fraction:.1%} conclusive")
    assert fraction <= 0.07


def test_true_effect_is_detected_with_15_episodes():
    assert simulate_conclusive_fraction(15, "normal", effect=6) > 0.85


@pytest.mark.parametrize(
    "face_counts", [[420, 420, *[20] * 8], [300, 200, 150, 100, 80, *[10] * 15], [50] * 4], ids=len
)
def test_false_positive_rate_is_controlled_for_imbalanced_groups(face_counts):
    rng = np.random.default_rng(0)
    identities = pd.Series(np.repeat(range(len(face_counts)), face_counts))
    claim = Claim("", None)

    def simulate_rate():
        return estimate_rate_over_people(
            pd.Series(rng.random(len(identities)) < rng.beta(2, 3, len(face_counts))[identities]), identities
        )

    fraction = np.mean(
        [
            claim.get_verdict(estimate_difference(simulate_rate(), simulate_rate()))[0] != INCONCLUSIVE
            for _ in range(400)
        ]
    )
    print(f"{len(face_counts)} people: {fraction:.1%} conclusive")
    assert fraction <= 0.07


def make_episode_means(leads, series="s", units=None):
    """Return episode means in which method `a` exceeds method `b` by `leads`."""
    rows = pd.DataFrame({"Series": series, "Unit": units or range(len(leads)), "Episode": range(len(leads))})
    return pd.DataFrame({"a": leads, "b": 0.0}, pd.MultiIndex.from_frame(rows))


LEAD_CLAIM = Claim(
    "a beats b", lambda means: estimate_over_episodes(means, subtract_columns), {ALL: 2, "TBBT": 3, "Sherlock": -1}
)


def test_shared_units_and_zero_variance_are_inconclusive():
    assert evaluate_claims([LEAD_CLAIM], make_episode_means([3, 3, 3, 9, 9, 9]))["Verdict"].iloc[0] == HOLDS
    for means in (
        make_episode_means([3, 3, 3, 9, 9, 9], units=list("aaabbb")),
        make_episode_means([3, 3]),
        make_episode_means([0] * 15),
    ):
        assert evaluate_claims([LEAD_CLAIM], means)["Verdict"].iloc[0] == INCONCLUSIVE


def test_start_offset_variance_bounds_the_standard_error():
    leads = {0: [9, -4, 7, -2], 1: [8.1, -5, 6, 1]}
    rows = [(unit, start, lead) for unit in leads for start, lead in enumerate(leads[unit])]
    runs = pd.DataFrame(rows, columns=["Unit", "Start", "a"]).assign(b=0).set_index(["Unit", "Start"])
    assert estimate_over_episodes(runs.groupby("Unit").mean(), subtract_columns).interval[0] > 0
    assert estimate_over_episodes(runs, subtract_columns).interval[0] < 0


def test_each_series_has_a_verdict_and_a_reported_value():
    means = make_episode_means([5, 6, 5, -4, -5, -5], ["Big Bang"] * 3 + ["sherlock s1"] * 3)
    verdicts = evaluate_claims([LEAD_CLAIM], means).loc["a beats b"]
    assert verdicts[["Reported", "Verdict"]].to_numpy().tolist() == [[2, INCONCLUSIVE], [3, "holds"], [-1, "fails"]]
    assert "reported value is outside" in verdicts.at["sherlock s1", "Reason"]


def test_claims_match_tables_and_list_sensitive_interpretations(tmp_path):
    dataset = write_dataset(tmp_path, series=["north", "south", "east"], shots=70, noise=1.0, dimensions=64)
    verdicts = check_claims(dataset, starts=2, reduced=True)
    warm_up = verdicts.filter(like="warm-up thresholds", axis=0).droplevel("Claim")["Measured"]
    table_s12 = compute_score_variation(sweep(dataset, reduce_grid(WARM_UP_GRID)))["Spread"].groupby("Series").max()
    assert warm_up.to_dict() == pytest.approx(table_s12.to_dict() | {ALL: table_s12.max()}) and table_s12.max() > 0
    weights = verdicts.filter(like="weights hardly", axis=0).droplevel("Claim")["Measured"].drop(ALL)
    assert weights.to_dict() == pytest.approx(
        compute_score_variation(sweep(dataset, reduce_grid(WEIGHT_GRID))).loc["WCP", "Std"].to_dict()
    )

    rate = verdicts.filter(like="Few tracklets", axis=0).droplevel("Claim").at[ALL, "Measured"]
    assert rate == pytest.approx(compute_arbitration_rates(collect_decisions(dataset)).at["Overall", "After warm-up"])

    methods = {"vista": "vista", "hac": "online-hac", "mild": make_method("online-hac", threshold=0.325)}
    accuracy = evaluate_methods(dataset, methods, starts=2).groupby("Method")["ID_Acc"].mean()
    row = verdicts.loc["VISTA beats online HAC in ID_Acc", ALL]
    assert row["Measured"] == pytest.approx(accuracy["vista"] - accuracy["hac"]) and row["Verdict"] == HOLDS
    assert row["Min"] <= accuracy["vista"] - accuracy["mild"] + 1e-6 and "Online HAC at 0.325" in row["Turns on"]


def test_attribute_claims_are_inconclusive_without_attributes(tmp_path):
    dataset = write_dataset(tmp_path, series=["north"], dropped_columns=[*LABELS, "score"], shots=15)
    verdicts = check_claims(dataset, starts=1, reduced=True).xs(ALL, level="Series")
    assert verdicts.loc["Removing SSR hurts", "Reason"] == "the faces have no attributes"
    assert np.isnan(verdicts.loc["Removing SSR hurts", "Measured"])
    assert np.isfinite(verdicts.loc["Removing three-zone gating hurts", "Measured"])


@pytest.mark.parametrize(("change", "expected"), [(10, "fails"), (0, "holds"), (np.nan, "inconclusive")])
def test_claim_of_no_effect_fails_on_any_change(change, expected):
    claim = Claim("Nothing changes", None, lower_bound=-np.inf, upper_bound=0.005, is_exact=True)
    assert claim.get_verdict(Estimate(change, standard_error=change, degrees_of_freedom=8))[0] == expected
