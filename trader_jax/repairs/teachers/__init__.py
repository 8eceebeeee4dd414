"""Models whose knowledge a remedy passes on."""
