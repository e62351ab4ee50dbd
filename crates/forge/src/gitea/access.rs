//! Finds out whether a user may write to a repository. Gitea tells that outright only to an administrator.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use crate::error::if_shown;
use crate::rest::json::{UserJson, user};
use crate::rest::{Api, Right, encoded};
use crate::{ForgeErrorKind, Result, WriteAccess};

#[derive(Deserialize)]
struct TeamJson {
    id: u64,
    permission: String,
    units_map: Option<HashMap<String, String>>,
}

pub(super) fn write_access(api: &Api, login: &str) -> Result<WriteAccess> {
    let right = Right::ReadRepository;
    let route = format!("/collaborators/{}/permission", encoded(login));
    if let Some(reply) = if_shown(api.get::<Value>(&route, right))? {
        let may_write = reply["permission"].as_str().is_some_and(allows_writing);
        return Ok(if may_write {
            WriteAccess::Yes
        } else {
            WriteAccess::No
        });
    }

    // The assignees are all who may write. In an organisation, they are the members of its reading teams too.
    let assignees: Vec<UserJson> = api.get("/assignees", right)?;
    if !assignees
        .into_iter()
        .any(|json| user(Some(json)).login == login)
    {
        return Ok(WriteAccess::No);
    }
    let teams: Vec<TeamJson> = match api.get("/teams", right) {
        // A user's repository has no teams.
        Err(error) if error.kind == ForgeErrorKind::Refused => Vec::new(),
        teams => teams?,
    };
    if teams.iter().all(TeamJson::may_write) || is_in_writing_team(api, login, &teams)? {
        return Ok(WriteAccess::Yes);
    }
    Ok(WriteAccess::Unknown)
}

/// A token sees the members of its own user's teams, and whether someone owns the organisation.
fn is_in_writing_team(api: &Api, login: &str, teams: &[TeamJson]) -> Result<bool> {
    let ask =
        |route: String| if_shown(api.get_url::<Value>(&api.url(&route)?, Right::ReadRepository));
    let login = encoded(login);
    for team in teams.iter().filter(|team| team.may_write()) {
        if ask(format!("teams/{}/members/{login}", team.id))?.is_some() {
            return Ok(true);
        }
    }
    let in_organisation = ask(format!(
        "users/{login}/orgs/{}/permissions",
        api.address.owner()
    ))?;
    Ok(in_organisation.is_some_and(|permissions| permissions["is_owner"] == true))
}

impl TeamJson {
    fn may_write(&self) -> bool {
        let for_code = self
            .units_map
            .as_ref()
            .and_then(|units| units.get("repo.code"));
        for_code.map_or(
            matches!(self.permission.as_str(), "admin" | "owner"),
            |level| allows_writing(level),
        )
    }
}

fn allows_writing(level: &str) -> bool {
    matches!(level, "write" | "admin" | "owner")
}
