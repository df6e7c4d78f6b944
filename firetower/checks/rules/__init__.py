"""The option `rules`: limits on any figure of a report, and the incidents of their breach."""
