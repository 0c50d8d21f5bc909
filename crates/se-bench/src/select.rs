//! What `--only` selects.

use anyhow::{Result, bail};

/// Patterns that each match some case. With none, every case is selected.
pub struct Selection<'a>(&'a [String]);

impl<'a> Selection<'a> {
    /// Refuses a pattern that matches none of `names`.
    pub fn new(patterns: &'a [String], names: &[&str]) -> Result<Self> {
        for pattern in patterns {
            if names.iter().any(|name| matches(pattern, name)) {
                continue;
            }
            let mut choices: Vec<_> =
                names.iter().copied().filter(|name| row(name) == row(pattern)).collect();
            if choices.is_empty() {
                choices = names.iter().copied().map(row).collect();
                choices.dedup();
            }
            bail!("there is no benchmark `{pattern}`; choose from {}", choices.join(", "));
        }
        Ok(Self(patterns))
    }

    pub fn contains(&self, name: &str) -> bool {
        self.0.is_empty() || self.0.iter().any(|pattern| matches(pattern, name))
    }
}

fn row(name: &str) -> &str {
    name.split_once('/').map_or(name, |(row, _)| row)
}

fn matches(pattern: &str, name: &str) -> bool {
    pattern == name || pattern == row(name) || pattern.strip_suffix('/') == Some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NAMES: [&str; 4] = ["grid", "grid/2d", "grid/ragged", "grid-64"];

    fn selected(pattern: &str) -> Result<Vec<&'static str>> {
        let patterns = [pattern.to_owned()];
        let selection = Selection::new(&patterns, &NAMES)?;
        Ok(NAMES.into_iter().filter(|name| selection.contains(name)).collect())
    }

    #[test]
    fn a_pattern_selects_a_row_its_headline_or_one_variant() {
        assert_eq!(selected("grid").unwrap(), ["grid", "grid/2d", "grid/ragged"]);
        assert_eq!(selected("grid/").unwrap(), ["grid"]);
        assert_eq!(selected("grid/2d").unwrap(), ["grid/2d"]);
    }

    #[test]
    fn an_unknown_name_is_refused_with_the_choices() {
        assert!(selected("gird").unwrap_err().to_string().ends_with("from grid, grid-64"));
        assert!(selected("grid/3d").unwrap_err().to_string().ends_with("grid/2d, grid/ragged"));
    }
}
