"""The published package's arguments, translated to ours. Internal."""

from networkvi.compat._arguments import constructor, query, training, translated
