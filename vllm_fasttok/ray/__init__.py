"""Ray Data stages and the serving pool. Importing this neither imports nor starts Ray."""
