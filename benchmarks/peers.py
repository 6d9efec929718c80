"""The peers at their best settings. Nothing here imports m3mpi, so scripts start as a user's do."""


def libsvm():
    from sklearn.svm import SVC

    return SVC(C=10, cache_size=2000)


def onedal(**options):
    from sklearnex.svm import SVC

    from benchmarks.widths import hold_onedal

    hold_onedal()
    return SVC(**{"C": 10, "cache_size": 2000, "n_jobs": 1} | options)


def mlp():
    from sklearn.neural_network import MLPClassifier

    return MLPClassifier(early_stopping=True, random_state=0)


def perceptron():
    from sklearn.linear_model import Perceptron

    return Perceptron()


def one_against_one():
    from sklearn.multiclass import OneVsOneClassifier

    return OneVsOneClassifier(perceptron())


def lightgbm(leaves):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(
        n_estimators=1,
        learning_rate=1,
        num_leaves=max(leaves, 2),
        min_child_samples=2,
        n_jobs=1,
        force_row_wise=True,
        verbose=-1,
    )


def boosted_trees(**options):
    from lightgbm import LGBMClassifier

    return LGBMClassifier(n_jobs=1, verbose=-1, **options)


def entropy_tree():
    from sklearn.tree import DecisionTreeClassifier

    return DecisionTreeClassifier(criterion="entropy", random_state=0)


def ripper():
    from wittgenstein import RIPPER

    return RIPPER(random_state=0)


def nearest_neighbour():
    from sklearn.neighbors import KNeighborsClassifier

    return KNeighborsClassifier(1)


def for_frames(name, *arguments):
    """The named peer, behind the encoding that it needs for a table of numbers and words."""
    model = globals()[name](*arguments)
    if name == "ripper":
        return model
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

    words, numbers = OneHotEncoder(handle_unknown="ignore"), StandardScaler()
    if name in ("lightgbm", "entropy_tree"):
        words = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
        numbers = "passthrough"
    columns = make_column_transformer(
        (words, make_column_selector(dtype_exclude="number")), remainder=numbers, sparse_threshold=0
    )
    return make_pipeline(columns, model)
