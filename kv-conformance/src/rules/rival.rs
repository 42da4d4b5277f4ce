use kv_core::Scope;
use kv_core::backend::{Action, Committed, Inner, Layer, Reply, Transaction, TtlRule, Write};

/// Gets to one key just before each write to it.
#[derive(Debug)]
pub(crate) struct Rival(pub(crate) &'static str);

impl Layer for Rival {
    fn commit<'a>(
        &'a self,
        inner: &'a Inner,
        scope: &'a Scope,
        transaction: Transaction<'a>,
    ) -> Reply<'a, Committed> {
        Reply::later(async move {
            if transaction.steps().iter().any(|step| step.key == self.0) {
                let theirs = Write::new(Action::Put(b"theirs".into()), TtlRule::None);
                inner.commit(scope, Transaction::of(self.0, theirs)).await?;
            }
            inner.commit(scope, transaction).await
        })
    }
}
