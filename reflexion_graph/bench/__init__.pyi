from .batching import BatchResults as BatchResults
from .batching import BatchRow as BatchRow
from .batching import batch as batch
from .benchmark import bench as bench
from .comparison import Comparison as Comparison
from .comparison import compare as compare
from .results import Results as Results
from .results import load_results as load_results
