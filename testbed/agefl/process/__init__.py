"""Settings of the whole process that speed and repeatability depend on."""
