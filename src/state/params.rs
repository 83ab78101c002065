//! The values of a statement, in a form that either engine takes.

use rusqlite::types::{Value, ValueRef};

pub trait Param {
    fn value(&self) -> ValueRef<'_>;
}

macro_rules! params {
    ($($kind:ty: $value:expr;)*) => {
        $(impl Param for $kind {
            fn value(&self) -> ValueRef<'_> {
                let value: fn(&$kind) -> ValueRef<'_> = $value;
                value(self)
            }
        })*
    };
}
params! {
    i64: |it| ValueRef::Integer(*it);
    i32: |it| ValueRef::Integer((*it).into());
    u32: |it| ValueRef::Integer((*it).into());
    bool: |it| ValueRef::Integer((*it).into());
    str: |it| it.into();
    String: |it| it.as_str().into();
    [u8]: |it| it.into();
    Vec<u8>: |it| it.as_slice().into();
}

impl<T: Param + ?Sized> Param for &T {
    fn value(&self) -> ValueRef<'_> {
        T::value(self)
    }
}

impl<T: Param> Param for Option<T> {
    fn value(&self) -> ValueRef<'_> {
        self.as_ref().map_or(ValueRef::Null, T::value)
    }
}

/// A tuple, an array or a row of values.
pub trait Params {
    fn with<R>(&self, run: impl FnOnce(&[ValueRef<'_>]) -> R) -> R;
}

impl<T: Param, const N: usize> Params for [T; N] {
    fn with<R>(&self, run: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        run(&self.each_ref().map(T::value))
    }
}

impl Params for Vec<Value> {
    fn with<R>(&self, run: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
        run(&self.iter().map(ValueRef::from).collect::<Vec<_>>())
    }
}

macro_rules! tuples {
    (@shorter) => {};
    (@shorter $first:ident $($rest:ident)*) => { tuples!($($rest)*); };
    ($($name:ident)*) => {
        impl<$($name: Param),*> Params for ($($name,)*) {
            #[allow(non_snake_case)]
            fn with<R>(&self, run: impl FnOnce(&[ValueRef<'_>]) -> R) -> R {
                let ($($name,)*) = self;
                run(&[$($name.value()),*])
            }
        }
        tuples!(@shorter $($name)*);
    };
}
tuples!(A B C D E F G H I J);
