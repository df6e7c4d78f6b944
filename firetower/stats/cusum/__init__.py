"""The CUSUM (Page, 1954): the one sequential test behind every detector."""
