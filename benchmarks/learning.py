"""The classifier beside River, and its combiners on the digits that scikit-learn ships. Needs `--group peers`."""

import numpy as np
from river import linear_model, optim, preprocessing
from sklearn.datasets import load_digits

from benchmarks.measure import best_of, row
from kalmix import Engine

COUNT, FEATURES = 100_000, 8


def classifier(features, classes, **settings):
    pipeline = {"kind": "classifier", "features": list(features), "classes": list(map(str, range(classes)))}
    engine = Engine({"pipelines": {"main": pipeline | settings}})
    engine.warm_up()
    return engine


def beside_river():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(FEATURES, COUNT))
    labels = (rng.random(COUNT) < 1 / (1 + np.exp(-rng.normal(size=FEATURES) @ x))).astype(int)
    table = {f"f{i}": 10.0 * column + 50.0 for i, column in enumerate(x)}
    records = [
        dict(zip(table, cells, strict=True)) for cells in zip(*(c.tolist() for c in table.values()), strict=True)
    ]
    theirs = []

    def river(_):
        model = preprocessing.StandardScaler() | linear_model.LogisticRegression(optim.SGD(0.01), intercept_lr=0.01)
        theirs.clear()
        for record, label in zip(records, labels.astype(bool).tolist(), strict=True):
            theirs.append(model.predict_proba_one(record)[True])
            model.learn_one(record, label)

    peer = best_of(river, repeats=2) / COUNT
    row("River: standardise, predict, learn", f"{peer * 1e6:.2f} us")
    cases = {
        "the same, by feed_table": {"learner": "logistic", "learning_rate": 0.01},
        "logistic regression with no rate": {"learner": "logistic"},
        "the default ensemble": {},
    }
    for name, settings in cases.items():
        own = best_of(lambda e: e.feed_table(table | {"label": labels}), lambda s=settings: classifier(table, 2, **s))
        row(name, f"{own / COUNT * 1e6:.2f} us", f"{peer * COUNT / own:.0f} times River")
    ours = classifier(table, 2, learner="logistic", learning_rate=0.01).feed_table(table | {"label": labels})
    row("largest difference from River, after 20 messages", f"{np.abs(ours['posterior.1'] - theirs)[20:].max():.1e}")


def combiners():
    x, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    table, members = {f"f{i}": column for i, column in enumerate(x[order].T)}, ["perceptron", "logistic", "naive_bayes"]
    combined = {name: {"learner": members, "combine": name} for name in ("vote", "selection", "stacking", "grading")}
    for name, settings in ({name: {"learner": name} for name in members} | combined | {"the default": {}}).items():
        found = classifier(table, 10, **settings).feed_table(table | {"label": labels[order]})
        row(f"digits: {name}", f"{found['accuracy'][-1]:.1%}", f"log loss {found['log_loss'][-1]:.2f}")


def main():
    beside_river()
    combiners()


if __name__ == "__main__":
    main()
