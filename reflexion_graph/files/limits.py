"""The limits on users' files. Each is far above real use, and the manual states them all."""

MIB = 2**20

DATA_BYTES = 2048 * MIB
"""A file of tasks or samples, unpacked."""
WHOLE_BYTES = 256 * MIB
"""Whatever is read at once: a line, a CSV cell, a JSON array, a workbook, or a pipe's data."""
PACKED_BYTES = 1024 * MIB
"""The private tests of one of LiveCodeBench's problems, unpacked."""
DOCUMENT_BYTES = 16 * MIB
"""A task or a config."""
YAML_BYTES = 2 * MIB
ENCODING_BYTES = 16 * MIB
"""A data set's encoding is detected from this much of its start."""
GZIP_RATIO = 100
GZIP_FREE_BYTES = 64 * MIB
"""Up to this size, a file may unpack by any ratio."""
ROWS = 1_000_000
DEPTH = 100
YAML_EXPANDED = 10_000_000
"""Values and characters, with every alias written out."""
