"""`python -m dashboards` rewrites the generated files."""

from dashboards.generated import generated_files

for path, text in generated_files().items():
    path.write_text(text, encoding="utf-8")
