"""The support for each framework. A module is imported only once a model of its framework is wrapped."""
