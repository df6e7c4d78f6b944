"""How much worse a version may be in what the margin does not cover, and what each choice trades.

These are sizes of effect. A guardrail fails only where the rows show more than that beyond chance.
"""

LOSS_MARGINS = 4.0
"""In margins, the share by which the Brier score or the cost may rise: 4% by default, which is what
2% of RMSE is in squared error. Lower stops a version that is within the margin of ROC AUC."""
TRADED_LEAD = 0.5
"""The share of its lead over chance that balanced accuracy may give up for more accuracy. Higher
passes a threshold that hardly flags anything; lower stops a deliberate change."""
UNSEEN_SHARE = 0.25
"""Of the rows whose outcome label_if hides, the net share that a version may let through. Higher
passes a lax threshold that no label can show; lower stops a deliberate change."""
GAP_WIDENING = 0.5
"""In tolerances of fairness, by how much a gap may widen: 5 points by default. Lower stops a
retrained model, whose rates in a group differ by a few points either way."""
UNANSWERED_SHARE = 0.01
"""Of the rows that a version logs, those that may lack an output."""
SAMPLING_RATIO = 0.75
"""How much less often one kind of row may be scored than the others. Higher stops a sample whose
rate changed while the traffic did; lower passes a version that avoids hard rows."""
LAG_SHARE = 0.05
"""Of the latest rows, those at the end that a version may have yet to log."""
RELABELLED_SHARE = 0.2
"""Of the labels that would differ between unrelated rows, those that may differ between two tables
of the same rows. Higher pairs files that only share row numbers."""
