"""Results as one self-contained HTML page. Only ``pages`` and ``charts`` need matplotlib."""
