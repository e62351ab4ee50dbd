//! Builds the paths and queries of the daemon's routes.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

/// Builds a goal's route. `suffix` is empty or starts with `/`. A parameter with no value is left
/// out of the query, but the `?` is always there.
pub fn goal_route(goal: &str, suffix: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let mut query = Vec::new();
    for (name, value) in parameters {
        if let Some(value) = value {
            query.push(format!("{name}={}", percent_encode(value)));
        }
    }
    let goal = percent_encode(goal);
    format!("/v1/goals/{goal}{suffix}?{}", query.join("&"))
}

/// Builds the route of a goal's events that come after the one with the id `after`.
pub fn events_route(goal: &str, after: i64) -> String {
    format!("/v1/events?goal={}&after={after}", percent_encode(goal))
}

pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parameter_with_no_value_is_left_out() {
        let route = goal_route("g", "/logs", &[("node", None), ("follow", Some("true"))]);
        assert_eq!(route, "/v1/goals/g/logs?follow=true");
    }

    #[test]
    fn names_cannot_change_the_route() {
        let route = goal_route("a/b", "", &[("node", Some("c&d"))]);
        assert_eq!(route, "/v1/goals/a%2Fb?node=c%26d");
    }
}
