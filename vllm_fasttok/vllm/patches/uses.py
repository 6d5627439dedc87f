"""How often each shortcut has been taken, by the key of its patch. A count never depends on a cache."""

from collections import Counter

uses: Counter[str] = Counter()
