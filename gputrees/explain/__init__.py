"""Explaining a fitted model: SHAP values, quantiles and permutation importances."""
