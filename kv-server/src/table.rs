//! The list of routes. One entry gives both the route, behind its gate, and its part of the OpenAPI
//! document, so the two cannot differ.

use crate::gate::{self, Gate};
use crate::refusal::Refusal;
use crate::server::Shared;
use crate::tokens::Right;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::get;
use axum::{Router, extract::Extension};
use bytes::Bytes;
use kv_core::ErrorKind;
use kv_http::protocol::NO_ROUTE;
use kv_http::wire::Failed;
use metrics::Label;
use std::sync::Arc;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn, PathItem};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{
    Components, Content, Info, ObjectBuilder, OpenApi, Paths, Ref, RefOr, Required,
    ResponseBuilder, Type,
};
use utoipa::{PartialSchema, ToSchema};
use utoipa_axum::router::UtoipaMethodRouter;

const SCHEME: &str = "token";
const ERRORS: [(&str, &str); 2] = [
    (
        "4XX",
        "400 bad input, 401 no valid token, 403 too little access, 404 not found, 408 sent too \
         slowly, 409 conflict, 410 lagged, 412 condition failed, 413 too large, 422 unsupported",
    ),
    (
        "5XX",
        "500 the store is damaged, 503 certainly not applied, 504 may have been applied, 507 full",
    ),
];

pub(crate) struct Routes {
    shared: Arc<Shared>,
    router: Router,
    paths: Paths,
    components: Components,
}

impl Routes {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        let mut components = Components::new();
        let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
        components.add_security_scheme(SCHEME, bearer);
        let routes = Self {
            shared,
            router: Router::new(),
            paths: Paths::new(),
            components,
        };
        routes.schema::<Failed>()
    }

    /// Adds one handler, for tokens that have `right`.
    pub(crate) fn add(self, right: Right, route: UtoipaMethodRouter) -> Self {
        self.add_gated(Some(right), route)
    }

    /// Adds one handler that takes no token. It gets the server as an extension.
    pub(crate) fn add_public(self, (schemas, paths, handler): UtoipaMethodRouter) -> Self {
        let handler = handler.route_layer(Extension(self.shared.clone()));
        self.add_gated(None, (schemas, paths, handler))
    }

    /// Documents a shape that no request or reply names, such as the data of an event.
    pub(crate) fn schema<T: ToSchema>(mut self) -> Self {
        let mut schemas = vec![(T::name().into_owned(), <T as PartialSchema>::schema())];
        T::schemas(&mut schemas);
        self.components.schemas.extend(schemas);
        self
    }

    fn add_gated(mut self, right: Option<Right>, route: UtoipaMethodRouter) -> Self {
        let (schemas, mut paths, handler) = route;
        for (path, item) in &mut paths.paths {
            let Some((method, operation)) = only_operation(item) else {
                continue;
            };
            let gate = Gate {
                shared: self.shared.clone(),
                route: Label::new("route", Arc::<str>::from(format!("{method} {path}"))),
                right,
                parameters: query_parameters(operation),
            };
            complete(operation, path, right);
            let handler =
                (handler.clone()).route_layer(from_fn_with_state(Arc::new(gate), gate::pass));
            // A key or a name may hold slashes, which OpenAPI has no way to say.
            let pattern = path.replace("{key}", "{*key}").replace("{name}", "{*name}");
            self.router = self.router.route(&pattern, handler);
        }
        self.paths.merge(paths);
        self.components.schemas.extend(schemas);
        self
    }

    pub(crate) fn into_router(self) -> Router {
        let mut info = Info::new("kv", env!("CARGO_PKG_VERSION"));
        info.description = Some(
            "Shared state with scopes, TTLs, transactions, resumable events and fenced locks. \
             Each operation names the least access that its token needs."
                .to_owned(),
        );
        let mut document = OpenApi::new(info, self.paths);
        document.components = Some(self.components);
        let document = Bytes::from(document.to_json().unwrap_or_default());
        let document = async move || ([(CONTENT_TYPE, "application/json")], document.clone());
        let no_route = async || Refusal::not_found(NO_ROUTE).send();
        let no_method = async || {
            let message = "the route does not take this method: see /openapi.json";
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                ErrorKind::InvalidInput,
                message,
            )
            .send()
        };
        let router = self.router.route("/openapi.json", get(document));
        router
            .fallback(no_route)
            .method_not_allowed_fallback(no_method)
            // Otherwise axum builds a route's layers anew for each request.
            .with_state(())
    }
}

fn only_operation(item: &mut PathItem) -> Option<(&'static str, &mut Operation)> {
    let operations = [
        ("GET", &mut item.get),
        ("PUT", &mut item.put),
        ("POST", &mut item.post),
        ("DELETE", &mut item.delete),
    ];
    (operations.into_iter()).find_map(|(method, it)| Some((method, it.as_mut()?)))
}

fn query_parameters(operation: &Operation) -> Vec<String> {
    let names = operation
        .parameters
        .iter()
        .flatten()
        .filter_map(|it| match it {
            RefOr::T(it) if it.parameter_in == ParameterIn::Query => Some(it.name.clone()),
            _ => None,
        });
    names.collect()
}

/// Adds what is the same for every route.
fn complete(operation: &mut Operation, path: &str, right: Option<Right>) {
    let needs = right.map(|right| SecurityRequirement::new(SCHEME, [right.as_str()]));
    operation.security = Some(Vec::from_iter(needs));
    if path.contains("{bucket}") {
        let name = ObjectBuilder::new().schema_type(Type::String);
        let bucket = (ParameterBuilder::new().name("bucket"))
            .parameter_in(ParameterIn::Path)
            .required(Required::True)
            .schema(Some(
                name.pattern(Some("^[A-Za-z0-9_-]{1,64}$")).examples(["kv"]),
            ));
        (operation.parameters.get_or_insert_default()).insert(0, bucket.build().into());
    }
    for (statuses, description) in ERRORS {
        let failed = Content::new(Some(Ref::from_schema_name(Failed::name())));
        let response = ResponseBuilder::new().description(description);
        let response = response.content("application/json", failed);
        (operation.responses.responses).insert(statuses.to_owned(), response.into());
    }
}
