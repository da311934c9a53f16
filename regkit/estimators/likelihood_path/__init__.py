"""Ridge, Lasso and the elastic net under the likelihood of a family."""
