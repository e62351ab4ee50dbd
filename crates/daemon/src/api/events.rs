//! The event stream. It is read from the database, so a slow client costs no memory and misses nothing.

use std::convert::Infallible;
use std::sync::Arc;

use axum::extract::State;
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::Stream;
use serde::Deserialize;
use utoipa::IntoParams;

use super::extract::Params;
use crate::Daemon;
use crate::wire::{ErrorKind, Failure, GoalEvent};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventParams {
    /// Only this goal's events.
    goal: Option<String>,
    /// Start after the event with this id; `Last-Event-ID` does the same. The default is 0.
    after: Option<i64>,
}

/// Server-sent events, each with a `News` as its data. A last one named `stopping` says that the
/// daemon is stopping on purpose.
#[utoipa::path(get, path = "/v1/events", operation_id = "stream_events", params(EventParams),
    responses((status = 200, body = GoalEvent, content_type = "text/event-stream"), (status = "4XX", body = Failure)))]
pub async fn stream(
    State(daemon): State<Arc<Daemon>>,
    Params(params): Params<EventParams>,
    headers: HeaderMap,
) -> Result<Sse<impl Stream<Item = Result<Event, Infallible>>>, Failure> {
    let resumed = headers.get("last-event-id").map(|id| {
        let id = id.to_str().ok().and_then(|id| id.parse().ok());
        id.ok_or(Failure::new(
            ErrorKind::Invalid,
            "Last-Event-ID is not the id of an event",
        ))
    });
    let mut after = resumed.transpose()?.or(params.after).unwrap_or(0);
    let events = async_stream::stream! {
        let _busy = daemon.lifetime.keep_awake();
        let _following = daemon.goals.followers.add(params.goal.clone());
        let stopping = &daemon.lifetime.stopping;
        let mut commits = daemon.scheduler.watch_commits();
        while !stopping.is_cancelled() {
            let Ok(batch) = daemon.project.db.events_after(params.goal.as_deref(), after).await else {
                break;
            };
            if batch.is_empty() {
                stopping.run_until_cancelled(commits.changed()).await;
            }
            for event in batch {
                let event = GoalEvent::from(event);
                after = event.id;
                let data = serde_json::to_string(&event).unwrap_or_default();
                yield Ok(Event::default().id(event.id.to_string()).data(data));
            }
        }
        if stopping.is_cancelled() {
            yield Ok(Event::default().event("stopping").data("{}"));
        }
    };
    Ok(Sse::new(events).keep_alive(KeepAlive::default()))
}
