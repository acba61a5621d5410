"""The learners against scikit-learn and their own definitions, and the combiners on handwritten digits."""

import numpy as np
import pytest
from sklearn import datasets, linear_model, naive_bayes, preprocessing

from kalmix import ConfigError
from tests.support import engine


def classifier(width, classes, **settings):
    features = [f"f{i}" for i in range(width)]
    return engine(kind="classifier", features=features, classes=list(map(str, range(classes))), **settings)


def feed(subject, x, y=None):
    return subject.feed_table({f"f{i}": column for i, column in enumerate(x.T)} | ({} if y is None else {"label": y}))


def posteriors(table):
    return np.column_stack([column for name, column in table.items() if name.startswith("posterior.")])


def shuffled(name):
    x, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(y))
    return x[order], y[order]


def logistic_data(count):
    rng = np.random.default_rng(1)
    x = rng.normal(size=(count, 3))
    return x * [1, 50, 0.01] + [0, 400, 0], (rng.random(count) < 1 / (1 + np.exp(0.5 - x @ [2, -1, 0.5]))).astype(int)


def test_naive_bayes_is_scikit_learns():
    x, y = shuffled("wine")
    subject = classifier(13, 3, learner="naive_bayes", smoothing=1e-12)
    feed(subject, x, y)
    theirs = naive_bayes.GaussianNB(var_smoothing=0).fit(x, y).predict_proba(x)
    assert posteriors(feed(subject, x)) == pytest.approx(theirs, abs=1e-8)


def test_logistic_regression_with_a_rate_is_scikit_learns_descent():
    x, y = logistic_data(500)
    subject, scaler = classifier(3, 2, learner="logistic", learning_rate=0.05), preprocessing.StandardScaler()
    theirs = linear_model.SGDClassifier("log_loss", penalty=None, learning_rate="constant", eta0=0.05)
    for row in range(len(y)):
        theirs.partial_fit(scaler.partial_fit(x[[row]]).transform(x[[row]]), y[[row]], classes=[0, 1])
    feed(subject, x, y)
    assert posteriors(feed(subject, x)) == pytest.approx(theirs.predict_proba(scaler.transform(x)), abs=1e-9)


def test_logistic_regression_with_no_rate_comes_near_the_batch_fit_in_one_pass():
    x, y = logistic_data(5000)
    subject, z = classifier(3, 2, learner="logistic"), preprocessing.scale(x)
    feed(subject, x, y)
    theirs = linear_model.LogisticRegression().fit(z, y).predict_proba(z)
    assert np.abs(posteriors(feed(subject, x)) - theirs).mean() < 0.01


def separable():
    x = np.random.default_rng(2).normal(size=(400, 4))
    margin = x @ [1, -2, 0.5, 0] + 0.7
    return x[abs(margin) > 0.3], (margin[abs(margin) > 0.3] > 0).astype(int)


def test_the_perceptron_is_scikit_learns():
    x, y = separable()
    subject, probe = (
        classifier(4, 2, learner="perceptron", standardise=False),
        np.random.default_rng(3).normal(size=(3000, 4)),
    )
    feed(subject, x[:40], y[:40])
    theirs = linear_model.Perceptron(shuffle=False).partial_fit(x[:40], y[:40], classes=[0, 1])
    assert feed(subject, probe)["class"].astype(int).tolist() == theirs.predict(probe).tolist()


def test_the_perceptron_converges_on_separable_data():
    x, y = separable()
    subject = classifier(4, 2, learner="perceptron")
    errors = [np.sum(feed(subject, x * 30 + 500, y)["class"].astype(int) != y) for _ in range(20)]
    assert errors[0] > 0
    assert errors[-5:] == [0] * 5


@pytest.mark.parametrize("learner", ["perceptron", "logistic"])
@pytest.mark.parametrize("shape", [{"trees": 7, "seed": 3}, {"tree": [["4", "0"], ["1", ["3", "2"]]]}])
def test_dichotomy_probabilities_sum_to_one(learner, shape):
    x, y = datasets.make_blobs(300, 3, centers=5, random_state=4)
    table = feed(classifier(3, 5, learner=learner, **shape), x, y)
    assert posteriors(table).sum(axis=1) == pytest.approx(1, abs=1e-12)
    assert table["accuracy"][-1] > 0.6


def test_a_class_has_the_product_along_its_path():
    (first,) = classifier(1, 3, learner="logistic", tree=["1", ["0", "2"]]).feed({"f0": 1})
    assert first["posterior"] == {"0": 0.25, "1": 0.5, "2": 0.25}


@pytest.mark.parametrize(
    ("combine", "behind"), [("vote", 0.04), ("selection", 0.01), ("stacking", 0.01), ("grading", 0.04)]
)
def test_each_combiner_is_near_its_best_member_on_digits(combine, behind):
    members = ["perceptron", "logistic", "naive_bayes"]
    table = feed(classifier(64, 10, learner=members, combine=combine), *shuffled("digits"))
    scores = [table[f"members.{name}"][-1] for name in members]
    assert table["accuracy"][-1] > max(max(scores) - behind, min(scores), 0.89)


def test_a_message_is_answered_before_its_label_is_learned():
    x, y = shuffled("iris")
    taught, untaught = classifier(4, 3), classifier(4, 3)
    table = feed(taught, x, y)
    feed(untaught, x[:-1], y[:-1])
    assert posteriors(feed(untaught, x[-1:]))[0].tolist() == posteriors(table)[-1].tolist()
    assert table["accuracy"][-1] == np.mean(posteriors(table).argmax(axis=1) == y)
    assert table["log_loss"][-1] == pytest.approx(-np.log(posteriors(table)[range(len(y)), y]).mean())


def test_unlabelled_and_rejected_messages_teach_nothing():
    x, y = shuffled("iris")
    subject, details = classifier(4, 3), []
    subject.on_reject = details.append
    feed(subject, x, y)
    before = posteriors(feed(subject, x))
    assert subject.feed({"f0": 500.0}) != []
    assert subject.feed({"f0": 5.0, "label": "rose"}) + subject.feed({"f0": float("inf"), "label": "1"}) == []
    assert [each.detail for each in details] == [
        "`label` is 'rose', not one of 0, 1, 2",
        "`f0` is inf, not a finite number",
    ]
    assert posteriors(feed(subject, x)).tolist() == before.tolist()


def test_missing_features_and_one_wild_value_are_tolerated():
    x, y = shuffled("wine")
    x[np.random.default_rng(5).random(x.shape) < 0.2], x[60] = np.nan, 1e29
    assert feed(classifier(13, 3), x, y)["accuracy"][-1] > 0.8


def test_a_model_with_no_keys_is_not_dropped_in_silence():
    old = classifier(2, 2)
    assert "features" in classifier(3, 2).restore(old.snapshot(), old.config)["main"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tree": ["0", "1"]}, "each class once"),
        ({"tree": ["0", "1", "2"]}, "in two"),
        ({"learner": "logistc"}, "did you mean `logistic`"),
        ({"fields": {"label": "f0"}}, "not a feature"),
    ],
)
def test_a_bad_config_names_its_cause(settings, message):
    with pytest.raises(ConfigError, match=message):
        classifier(2, 3, **settings)


def test_whole_numbers_are_classes_however_they_are_written():
    subject = engine(kind="classifier", features=["f"], classes=[1, 2, 3], tree=[1, [2, 3]])
    assert [subject.feed({"f": 1, "label": label})[0]["labels"] for label in (2, "2", 2.0, "2.0")] == [1, 2, 3, 4]


@pytest.mark.parametrize("field", ["time", "key", "f0", "label"])
@pytest.mark.parametrize("cell", [np.array([1, 2]), np.timedelta64(1, "s"), 10**5000], ids=["array", "span", "huge"])
def test_an_odd_cell_raises_nothing(field, cell):
    subject, rejections = classifier(1, 2), []
    subject.on_reject = rejections.append
    assert len(subject.feed({"time": 0, "f0": 1.0} | {field: cell})) + len(rejections) == 1
