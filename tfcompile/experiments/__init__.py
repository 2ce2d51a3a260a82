"""The experiments of Bai et al.: tasks, classical baselines, training, evaluation and figures."""
