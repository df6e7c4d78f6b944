"""The settings of many models in one file, which `firetower apply` makes a service match."""
