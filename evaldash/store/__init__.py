"""The store: immutable Parquet files and their manifests, on a storage backend.

All SQL and all writes to a store are in this package.
"""
