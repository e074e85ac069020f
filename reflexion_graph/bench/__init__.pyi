from .benchmark import bench as bench
from .comparison import Comparison as Comparison
from .comparison import compare as compare
from .results import Results as Results
from .results import load_results as load_results
