# imbalanced-learn adds a method to scikit-learn's routing when it is imported, and that
# breaks every scorer which was given a request before. Test modules make theirs on import.
import imblearn.pipeline  # noqa: F401
