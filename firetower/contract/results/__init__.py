"""What is computed for users: reports, explanations, X-rays, remedies and verdicts."""
