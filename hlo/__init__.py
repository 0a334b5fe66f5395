"""The program: HLO text in and out, its analyses, the evaluator and the passes."""
