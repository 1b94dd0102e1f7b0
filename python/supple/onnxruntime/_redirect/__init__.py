"""A folder that `install` puts on `sys.path`, which workers of `multiprocessing` inherit."""
