"""One detector a module; `firetower.incidents.registry` lists them."""
